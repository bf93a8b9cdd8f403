<layout type="horizontal" split="true">
  <item splitSize="600">
    <view class="vtkMRMLSliceNode" singletontag="BiometricNavLiveCine">
      <property name="viewlabel" action="default">Live cine</property>
      <property name="viewgroup" action="default">7000</property>
      <property name="viewcolor" action="default">#9FB4C7</property>
      <property name="orientation" action="default">Axial</property>
    </view>
  </item>
  <item splitSize="400">
    <layout type="vertical" split="true">
      <item splitSize="500">
        <view class="vtkMRMLPlotViewNode" singletontag="BiometricNavPosition">
          <property name="viewlabel" action="default">Position</property>
        </view>
      </item>
      <item splitSize="500">
        <view class="vtkMRMLPlotViewNode" singletontag="BiometricNavSimilarity">
          <property name="viewlabel" action="default">Similarity</property>
        </view>
      </item>
    </layout>
  </item>
</layout>
