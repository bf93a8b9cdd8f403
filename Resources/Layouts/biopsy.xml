<layout type="vertical" split="true">
  <item splitSize="500">
    <layout type="horizontal" split="true">
      <item splitSize="500">
        <view class="vtkMRMLSliceNode" singletontag="BiometricNavBiopsyAxial">
          <property name="viewlabel" action="default">Axial</property>
          <property name="viewgroup" action="default">7000</property>
          <property name="viewcolor" action="default">#F34A33</property>
          <property name="orientation" action="default">Axial</property>
        </view>
      </item>
      <item splitSize="500">
        <view class="vtkMRMLViewNode" singletontag="BiometricNavBiopsy3D">
          <property name="viewlabel" action="default">3D</property>
          <property name="viewgroup" action="default">7000</property>
        </view>
      </item>
    </layout>
  </item>
  <item splitSize="500">
    <layout type="horizontal" split="true">
      <item splitSize="500">
        <view class="vtkMRMLSliceNode" singletontag="BiometricNavBiopsySagittal">
          <property name="viewlabel" action="default">Sagittal</property>
          <property name="viewgroup" action="default">7000</property>
          <property name="viewcolor" action="default">#EDD54C</property>
          <property name="orientation" action="default">Sagittal</property>
        </view>
      </item>
      <item splitSize="500">
        <view class="vtkMRMLSliceNode" singletontag="BiometricNavBiopsyCoronal">
          <property name="viewlabel" action="default">Coronal</property>
          <property name="viewgroup" action="default">7000</property>
          <property name="viewcolor" action="default">#6EB04B</property>
          <property name="orientation" action="default">Coronal</property>
        </view>
      </item>
    </layout>
  </item>
</layout>
