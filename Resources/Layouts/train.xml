<layout type="vertical" split="true">
  <item splitSize="520">
    <layout type="horizontal" split="true">
      <item splitSize="550">
        <view class="vtkMRMLSliceNode" singletontag="BiometricNavNavigator">
          <property name="viewlabel" action="default">Navigator</property>
          <property name="viewgroup" action="default">7102</property>
          <property name="viewcolor" action="default">#9FB4C7</property>
          <property name="orientation" action="default">Axial</property>
        </view>
      </item>
      <item splitSize="450">
        <view class="vtkMRMLPlotViewNode" singletontag="BiometricNavCoverage">
          <property name="viewlabel" action="default">Coverage</property>
        </view>
      </item>
    </layout>
  </item>
  <item splitSize="480">
    <layout type="horizontal" split="true">
      <item splitSize="310">
        <view class="vtkMRMLSliceNode" singletontag="BiometricNavTableEchoes">
          <property name="viewlabel" action="default">Echoes by position</property>
          <property name="viewgroup" action="default">7103</property>
          <property name="viewcolor" action="default">#9FB4C7</property>
          <property name="orientation" action="default">Axial</property>
        </view>
      </item>
      <item splitSize="270">
        <view class="vtkMRMLSliceNode" singletontag="BiometricNavSimilarityMatrix">
          <property name="viewlabel" action="default">Similarity of entries</property>
          <property name="viewgroup" action="default">7104</property>
          <property name="viewcolor" action="default">#9FB4C7</property>
          <property name="orientation" action="default">Axial</property>
        </view>
      </item>
      <item splitSize="280">
        <view class="vtkMRMLPlotViewNode" singletontag="BiometricNavQuality">
          <property name="viewlabel" action="default">Quality</property>
        </view>
      </item>
      <item splitSize="140">
        <view class="vtkMRMLTableViewNode" singletontag="BiometricNavEntries">
          <property name="viewlabel" action="default">Entries</property>
        </view>
      </item>
    </layout>
  </item>
</layout>
